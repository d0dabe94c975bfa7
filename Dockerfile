ARG BASE=python:3.12-slim-bookworm

# This stage runs on the builder's own architecture and installs wheels for the target's. The last stage
# runs nothing, so one machine builds amd64 and arm64 without emulation.
FROM --platform=$BUILDPLATFORM $BASE AS build
ARG TARGETARCH
COPY pyproject.toml README.md LICENSE /source/
COPY topo_updater /source/topo_updater
RUN set -eu; \
    case "${TARGETARCH:-$(uname -m)}" in arm64 | aarch64) machine=aarch64 ;; *) machine=x86_64 ;; esac; \
    python -m pip wheel --no-cache-dir --no-deps --wheel-dir /wheel /source; \
    python -m pip install --no-cache-dir --no-compile --target /app --only-binary :all: \
      --platform "manylinux_2_28_$machine" --platform "manylinux2014_$machine" /wheel/*.whl
# The base has no bytecode for its standard library, and a read-only root cannot keep any.
RUN PYTHONPYCACHEPREFIX=/bytecode python -m compileall -q -f --invalidation-mode checked-hash \
      -x '/(tests?|idlelib|lib2to3|tkinter|turtledemo|pydoc_data|site-packages)/' \
      /app "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

FROM $BASE
COPY --from=build /app /app
COPY --from=build /bytecode /bytecode
ENV PYTHONPATH=/app PYTHONPYCACHEPREFIX=/bytecode PATH=/app/bin:$PATH
ENTRYPOINT ["topo-updater"]
CMD ["run"]
