FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
# The lock file pins what Wardcast needs. As a constraint, it brings in none of the development tools.
RUN pip install --no-cache-dir "uv>=0.9,<1" \
    && uv venv /opt/wardcast \
    && uv pip install --python /opt/wardcast --no-cache --compile-bytecode --constraint requirements.lock .

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin wardcast
COPY --from=build /opt/wardcast /opt/wardcast
# /tmp is all that it writes to, so the rest of the file system can be read-only.
ENV PATH=/opt/wardcast/bin:$PATH \
    NUMBA_CACHE_DIR=/tmp/numba \
    WARDCAST_HOST=0.0.0.0 \
    WARDCAST_PORT=8000
USER 10001
EXPOSE 8000
ENTRYPOINT ["wardcast"]
CMD ["--help"]
