# shellcheck shell=bash
# Sourced by the other scripts: messages, paths and the server's OS user.

# PostgreSQL refuses to run as root.
server_user=${DORIC_SERVER_USER:-nobody}

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

is_root() { ((EUID == 0)); }

absolute_path() {
    if [[ $1 == /* ]]; then echo "$1"; else echo "$PWD/$1"; fi
}

as_server_user() {
    if ! is_root; then
        "$@"
        return
    fi
    local uid gid
    uid=$(id -u "$server_user") || die "set DORIC_SERVER_USER to an unprivileged OS user"
    gid=$(id -g "$server_user")
    # Root's HOME is unreadable to that user, and libpq looks for files there.
    if have setpriv; then
        HOME=/nonexistent setpriv --reuid="$uid" --regid="$gid" --clear-groups "$@"
    else
        HOME=/nonexistent perl -e '
            my ($uid, $gid) = splice @ARGV, 0, 2;
            $) = "$gid $gid";
            POSIX::setgid($gid) && POSIX::setuid($uid) && exec { $ARGV[0] } @ARGV;
            die "$ARGV[0]: $!\n"' -MPOSIX "$uid" "$gid" "$@"
    fi
}
