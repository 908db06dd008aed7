# docker/make-env.sh && docker compose up --build
# Without the secrets in .env, the API and Redis refuse to start. See docs/deployment.md.
name: voltfold

x-confined: &confined
  restart: unless-stopped
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # which rotates its files

x-redis-url: &redis-url
  VOLTFOLD_REDIS_URL: redis://:${VOLTFOLD_REDIS_PASSWORD:-}@redis:6379/0

x-voltfold: &voltfold
  <<: *confined
  build:
    context: .
    dockerfile: docker/Dockerfile
  volumes: ["data:/data"]
  tmpfs: [/tmp]
  stop_grace_period: 30s
  depends_on:
    redis:
      condition: service_healthy

x-worker: &worker
  <<: *voltfold
  command: [worker]
  cpu_shares: 128 # training gives way to rollouts; niceness does not reach across containers
  environment: *redis-url
  networks: [queue]
  healthcheck:
    test: [CMD, voltfold, worker, --check]
    interval: 30s
    timeout: 20s
    start_period: 60s

services:
  api: # its health check, /readyz, is the image's own
    <<: *voltfold
    command: [serve]
    environment:
      <<: *redis-url
      VOLTFOLD_API_KEY: ${VOLTFOLD_API_KEY:-}
      VOLTFOLD_ADMIN_KEY: ${VOLTFOLD_ADMIN_KEY:-}
      VOLTFOLD_ALLOWED_HOSTS: ${VOLTFOLD_ALLOWED_HOSTS:-}
    ports: ["${VOLTFOLD_PUBLISH:-127.0.0.1:8000}:8000"]
    networks: [default, queue]

  worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      dockerfile: docker/Dockerfile
      args:
        TORCH_INDEX: https://pypi.org/simple
        EXTRAS: "[cuda]"
    command: [worker, --device, "cuda:0"]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["${VOLTFOLD_GPU:-0}"]
              capabilities: [gpu]

  redis:
    <<: *confined
    image: redis:7-alpine
    user: redis
    entrypoint: [sh, /start-redis.sh]
    environment:
      REDISCLI_AUTH: ${VOLTFOLD_REDIS_PASSWORD:-}
    volumes: ["queue:/data", "./docker/start-redis.sh:/start-redis.sh:ro"]
    networks: [queue]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      timeout: 5s

volumes:
  data: # grids, datasets, models, jobs and schedules: the one to back up
  queue: # Redis's journal, which holds only ids of jobs

networks:
  queue:
    internal: true
