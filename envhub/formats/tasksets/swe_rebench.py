"""SWE-rebench: SWE-bench's rows, with their command and parser in `install_config`."""

from envhub.domain.task import Task
from envhub.formats.tasksets.columns import image_in, in_testbed, set_parser, shared_task, with_arguments
from envhub.formats.tasksets.fields import Fields
from envhub.formats.tasksets.swe_bench import TEST_SECONDS, files_to_run


def recognises(row: Fields) -> bool:
    return row.has("install_config")


def read(row: Fields) -> Task:
    task = shared_task(row, "swe-rebench")
    if not row.has("source"):
        # Its column of this name records what the image already holds, local paths and all.
        row.drop("requirements")
    config = row.table("install_config")
    image, command = image_in(row, "image_name", "docker_image"), config.command("test_cmd")
    if row.has("language") or config.has("base_image_name"):
        # V2 has many languages: its commands are whole, and its images start in the repository.
        task.image, task.test_cmd = "" if row.has("source") else image, command
    else:
        in_testbed(task, row, image)
        task.test_cmd = command and with_arguments(command, files_to_run(task))
    task.env, task.test_timeout = config.strings("env_vars"), TEST_SECONDS
    if not row.has("log_parser"):
        set_parser(task, config.word("log_parser") or "pytest")
    return task
