#!/bin/sh
# Runs each file's own validator. It needs promtool, kubectl and Compose, but no engine or cluster.
set -eu
cd "$(dirname "$0")"
promtool check config prometheus/prometheus.yml
promtool test rules prometheus/alerts.test.yml
${COMPOSE:-docker compose} -f compose.yaml config --quiet
kubectl kustomize kubernetes >/dev/null
echo "The deployment files are valid."
