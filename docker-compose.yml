services:
  oddsmith:
    build: .
    init: true
    restart: unless-stopped
    stop_grace_period: 20s
    ports:
      - "127.0.0.1:8000:8000"
    environment:
      # If this is empty, the first start makes an admin key and prints it: see `docker compose logs`.
      ODDSMITH_ADMIN_KEY: ${ODDSMITH_ADMIN_KEY:-}
    volumes:
      - data:/data

volumes:
  data:
