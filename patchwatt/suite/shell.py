"""Running a declaration's text so that no failure in it goes unseen."""

import re

_CAN_HIDE_A_FAILURE = re.compile(r"[|`]|(?<![<>])&|\$\((?!\()")

# Unlike pipefail, this lets `yes | head` pass, whose writer ends by SIGPIPE (141). The DEBUG trap runs before each
# command, and so sees how the pipeline before it ended. A subshell's last pipeline is seen by its EXIT trap.
_WATCH = r"""
_check() {
    while [ $# -gt 1 ]; do case $1 in 0 | 141) shift ;; *) exit "$1" ;; esac; done
    [ "$_level" = $BASH_SUBSHELL ] ||
        { _level=$BASH_SUBSHELL _last=${!-} _jobs=(); trap '_check "${PIPESTATUS[@]}"' EXIT; }
    [ "${!-}" = "$_last" ] || _last=$! _jobs[$!]=$!
}
wait() {
    for _job; do case $_job in [0-9]*) unset "_jobs[$_job]" ;; esac; done
    [ $# = 0 ] || { builtin wait "$@"; return; }
    for _job in "${_jobs[@]}"; do wait $_job || { _status=$?; [ $_status -gt 128 ] || return $_status; }; done
}
command_not_found_handle() { echo "$1: not found" >&2; kill -USR1 $$; return 127; }
trap 'exit 127' USR1
_level=0 _last= _jobs=()
trap '_check "${PIPESTATUS[@]}"' DEBUG
"""


def shell_command(text: str) -> tuple[str, ...]:
    """Plain commands keep to sh: bash is slower to start, and its start is measured."""
    if _CAN_HIDE_A_FAILURE.search(text):
        return ("bash", "--posix", "-O", "xpg_echo", "-eTc", f"{_WATCH}{text}\nexit")
    return ("sh", "-ec", text)
