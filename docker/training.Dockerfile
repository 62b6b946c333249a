# The `nlos` command, with no ROS. From the root: docker build -f docker/training.Dockerfile .
FROM python:3.14-slim
WORKDIR /nlos
COPY launch launch
COPY config config
COPY src src
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ./src/nlos_perception "./src/nlos_training[train]"
# Caches need a writable home under any --user.
ENV HOME=/tmp
WORKDIR /data
ENTRYPOINT ["nlos"]
