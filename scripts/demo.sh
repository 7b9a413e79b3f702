# shellcheck shell=bash disable=SC2034
# Sourced by demo and psql: the demo's cluster.

# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

cluster=$tools/demo
# Exists while the cluster holds a finished demo.
demo_complete=$tools/demo-complete

# Starts the cluster for as long as this script runs.
start_demo_server() {
    trap 'scripts/server stop "$cluster"' EXIT
    scripts/server start "$cluster" -c shared_buffers=1GB -c work_mem=64MB -c max_wal_size=4GB \
        -c jit=off
}

demo_psql() {
    "$("$PG_CONFIG" --bindir)/psql" --host="$cluster" --port="$server_port" --username=postgres "$@"
}
