# shellcheck shell=bash disable=SC2034
# Sourced by the other scripts: messages, directories and the server's OS user.

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

# PostgreSQL refuses to run as root.
server_user=${DORIC_SERVER_USER:-nobody}
# It only names the socket file. A PostgreSQL that pgrx built has another default.
server_port=5432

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

make_server_directory() {
    (umask 022 && mkdir -p "$1")
    # Logins need no password, so this mode is what keeps other users from the socket.
    chmod 700 "$1"
    if is_root; then
        chown "$server_user" "$1"
        as_server_user test -w "$1" ||
            die "user $server_user cannot reach $1: choose a place whose parents it may enter"
    fi
}

# Sets $tools to the directory of this user's private PostgreSQL, Python and data.
make_tools_directory() {
    if is_root; then
        # The server's user cannot enter root's home.
        tools=${DORIC_TOOLS:-/var/cache/doric}
    else
        tools=${DORIC_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/doric}
    fi
    tools=$(absolute_path "$tools")
    (umask 022 && mkdir -p "$tools") || die "set DORIC_TOOLS to a directory that you may create"
    [[ -O $tools && -z $(find -H "$tools" -maxdepth 0 \( -perm -020 -o -perm -002 \)) ]] ||
        die "other users could replace programs in $tools: set DORIC_TOOLS to a directory of your own"
}
