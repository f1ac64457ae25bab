ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml requirements-dev.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/escadre && /opt/escadre/bin/pip install --no-cache-dir -c requirements-dev.txt .

FROM ${BASE}
COPY --from=build /opt/escadre /opt/escadre
ENV PATH=/opt/escadre/bin:$PATH
USER 65532:65532
ENTRYPOINT ["escadre"]
CMD ["run"]
