#!/bin/sh
# Starts Redis with persistence in the current folder. The password goes in on standard input,
# because anybody on the host can read a command line.
set -eu

case "${REDISCLI_AUTH:-}" in
"" | *[!A-Za-z0-9]*)
    echo "Set VOLTFOLD_REDIS_PASSWORD to letters and digits; docker/make-env.sh does." >&2
    exit 1
    ;;
esac

exec redis-server - "$@" <<CONFIG
requirepass $REDISCLI_AUTH
appendonly yes
maxmemory-policy noeviction
CONFIG
