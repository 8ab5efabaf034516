# The image of both the site and the workers. docker-compose.yml puts it to use.
ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
WORKDIR /source
# The dependencies first, so that a change to the code does not install them again.
COPY pyproject.toml constraints.txt ./
RUN python3 -m venv /opt/envhub \
    && python3 -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" >requirements.txt \
    && /opt/envhub/bin/pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt
COPY . .
RUN /opt/envhub/bin/pip install --no-cache-dir --no-deps .

FROM ${PYTHON_IMAGE}
# Workers fetch the repositories that tasks name.
RUN command -v git || { apt-get update && apt-get install -y --no-install-recommends git && rm -rf /var/lib/apt/lists/*; }
RUN useradd --uid 1000 --create-home envhub && install -d -o envhub -g envhub -m 700 /data /data/sandboxes
COPY --from=build /opt/envhub /opt/envhub
ENV PATH=/opt/envhub/bin:$PATH ENVHUB_HOME=/data HOME=/home/envhub PYTHONUNBUFFERED=1
USER envhub
WORKDIR /home/envhub
EXPOSE 8000
CMD ["envhub", "serve", "--no-worker", "--host", "0.0.0.0"]
