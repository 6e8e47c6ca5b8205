# Build from the root of the repository: docker build --file deploy/Dockerfile .
FROM python:3.11-slim-trixie AS build

COPY . /source
RUN python -m venv /opt/agentops \
    && /opt/agentops/bin/pip install --no-cache-dir --constraint /source/requirements.lock /source


FROM python:3.11-slim-trixie

# For `agentops backup` and `restore`. Its version must be that of the server in compose.yaml.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends postgresql-client-17 \
    && rm -rf /var/lib/apt/lists/*
# A new volume takes its owner and mode from the folder that it covers.
RUN useradd --uid 10001 --create-home agentops \
    && install --directory --owner agentops --group agentops --mode 0700 /var/lib/agentops

COPY --from=build /opt/agentops /opt/agentops
COPY --chmod=644 deploy/healthy.py /opt/healthy.py

ENV PATH=/opt/agentops/bin:$PATH AGENTOPS_HOME=/var/lib/agentops PYTHONUNBUFFERED=1
USER 10001
# Mount or copy your app here.
WORKDIR /app
EXPOSE 8000
CMD ["agentops", "web", "--host", "0.0.0.0"]
