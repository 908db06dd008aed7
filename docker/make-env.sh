#!/bin/sh
# Writes fresh secrets for docker-compose.yml to .env, which only its owner can read.
set -eu
cd "$(dirname "$0")/.."

if [ -e .env ]; then
    echo ".env exists and was left as it is. Delete it to get new secrets." >&2
    exit 1
fi
umask 077
for name in API_KEY ADMIN_KEY REDIS_PASSWORD; do
    echo "VOLTFOLD_$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"
done >.env
echo "Wrote .env."
