from django.db import migrations

CREATE = {
    "sqlite": [
        "CREATE VIRTUAL TABLE tasksets_words USING fts5(words, content='', detail=none, columnsize=0)"
    ],
    "postgresql": [
        "CREATE TABLE tasksets_words (task_id bigint PRIMARY KEY, words tsvector NOT NULL)",
        "CREATE INDEX tasksets_words_gin ON tasksets_words USING gin (words)",
    ],
}


def create(apps, editor):
    for statement in CREATE[editor.connection.vendor]:
        editor.execute(statement)


def drop(apps, editor):
    editor.execute("DROP TABLE tasksets_words")


class Migration(migrations.Migration):
    dependencies = [("tasksets", "0001_initial")]
    operations = [migrations.RunPython(create, drop)]
