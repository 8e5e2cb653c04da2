# One container:                                        docker compose up
# Replicas and workers over PostgreSQL, S3 and Dask:    docker compose up proxy worker   (the profile `cluster`)

x-oddsmith: &oddsmith
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 20s

x-cluster: &cluster
  <<: *oddsmith
  profiles: [cluster]
  build: {context: ., args: {REQUIREMENTS: requirements-dask.txt}}

x-bucket: &bucket
  AWS_ENDPOINT_URL: http://storage:8333
  AWS_ACCESS_KEY_ID: oddsmith
  AWS_SECRET_ACCESS_KEY: ${BACKEND_PASSWORD:-}

x-shared: &shared
  <<: *cluster
  deploy: {replicas: 2}
  depends_on: &backends
    postgres: {condition: service_healthy}
    storage: {condition: service_healthy}
  environment:
    <<: *bucket
    ODDSMITH_ADMIN_KEY: ${ODDSMITH_ADMIN_KEY:-}
    ODDSMITH_DATABASE_URL: postgresql://oddsmith:${BACKEND_PASSWORD:-}@postgres/oddsmith
    ODDSMITH_STORAGE_URL: s3://oddsmith
    ODDSMITH_DASK_URL: tcp://dask-scheduler:8786

services:
  oddsmith:
    <<: *oddsmith
    ports: ["127.0.0.1:8000:8000"]
    environment:
      # If this is empty, the first start makes an admin key, and keeps it in /data/admin.key.
      # `docker compose logs` shows a sign-in link.
      ODDSMITH_ADMIN_KEY: ${ODDSMITH_ADMIN_KEY:-}
    volumes: ["data:/data"]

  api:
    <<: *shared
    command: [serve, --no-worker]

  worker:
    <<: *shared
    command: [worker]
    healthcheck: {disable: true}
    networks: [default, dask]
    depends_on:
      <<: *backends
      dask-worker: {condition: service_started}

  # Dask runs any code for anyone who can reach it. So it has a private network, and no port of it is published.
  dask-scheduler:
    <<: *cluster
    entrypoint: [dask, scheduler, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    healthcheck: {disable: true}
    networks: [dask]

  # Each uses all the cores that it sees. It reads tables from the bucket, and needs no database.
  dask-worker:
    <<: *cluster
    entrypoint: [dask, worker, "tcp://dask-scheduler:8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    deploy: {replicas: 2}
    environment: *bucket
    healthcheck: {disable: true}
    networks: [dask]
    depends_on:
      dask-scheduler: {condition: service_started}
      storage: {condition: service_healthy}

  proxy:
    image: nginx:1.28-alpine
    profiles: [cluster]
    restart: unless-stopped
    ports: ["127.0.0.1:8080:80"]
    depends_on:
      api: {condition: service_healthy}
    configs: [{source: proxy, target: /etc/nginx/conf.d/default.conf}]

  # Neither of these is published. Both need BACKEND_PASSWORD: letters and digits.
  postgres:
    image: postgres:17
    profiles: [cluster]
    restart: unless-stopped
    environment:
      POSTGRES_USER: oddsmith
      POSTGRES_PASSWORD: ${BACKEND_PASSWORD:-}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, oddsmith], interval: 2s, retries: 30}

  storage:
    image: chrislusf/seaweedfs:4.18
    profiles: [cluster]
    restart: unless-stopped
    command: server -dir=/data -s3 -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.ip.bind=0.0.0.0 -master.telemetry=false
    environment:
      AWS_ACCESS_KEY_ID: oddsmith
      AWS_SECRET_ACCESS_KEY: ${BACKEND_PASSWORD:-}
    volumes: ["storage:/data"]
    networks: [default, dask]
    healthcheck: {test: [CMD, wget, -qO-, "http://127.0.0.1:8333/healthz"], interval: 2s, retries: 60}

configs:
  proxy:
    content: |
      resolver 127.0.0.11 valid=5s;
      upstream api { zone api 64k; server api:8000 resolve; keepalive 64; }
      server {
        client_max_body_size 0;
        location / {
          proxy_pass http://api;
          proxy_http_version 1.1;
          proxy_set_header Connection "";
          proxy_set_header Host $$http_host;
          proxy_request_buffering off;
          proxy_read_timeout 1h;
        }
      }

networks:
  dask: {internal: true}

volumes:
  data:
  postgres:
  storage:
