FROM python:3.11-slim

WORKDIR /source
# requirements-dask.txt adds the extra `dask`.
ARG REQUIREMENTS=requirements.txt
COPY $REQUIREMENTS requirements.txt
RUN pip install --no-cache-dir --requirement requirements.txt
COPY pyproject.toml README.md ./
COPY app app
COPY migrations migrations
RUN pip install --no-cache-dir --no-deps . \
    && useradd --uid 10001 oddsmith \
    && install --directory --owner oddsmith --mode 700 /data

USER oddsmith
WORKDIR /data
VOLUME /data
ENV ODDSMITH_DATA_DIR=/data ODDSMITH_HOST=0.0.0.0 ODDSMITH_PORT=8000 MPLCONFIGDIR=/tmp/matplotlib
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import os, urllib.request as r; r.urlopen(f\"http://127.0.0.1:{os.environ['ODDSMITH_PORT']}/readyz\")"]
ENTRYPOINT ["oddsmith"]
CMD ["serve"]
