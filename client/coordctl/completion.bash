# Completion for coordctl. Commands and options come from its own help, and jobs and hosts from the daemon.
# shellcheck shell=bash

# Offers those lines of standard input that begin with $1, quoted: a job's name is anyone's text.
_coordctl_offer() {
    local line
    while IFS= read -r line; do
        [[ $line == "$1"* ]] && printf -v line %q "$line" && COMPREPLY+=("$line")
    done
    return 0
}

_coordctl_jobs() {
    timeout 1 "$@" --json 2>/dev/null |
        sed -En 's/^ {6}"id": ([0-9]+),$/\1/p; /^ {6}"name": "(.+)",$/{s//\1/; s/\\(.)/\1/g; p;}'
}

# The drained hosts.
_coordctl_drained() {
    timeout 1 "$@" --json 2>/dev/null |
        sed -En '/^  "drained_hosts": \[$/,/^  \]/{/^ {4}"(.+)",?$/!d; s//\1/; s/\\(.)/\1/g; p;}'
}

# The hosts of the newest open jobs' workers; each job costs a request.
_coordctl_hosts() {
    local job
    for job in $(timeout 1 "$@" --json 2>/dev/null |
        sed -En '/^ {6}"id": ([0-9]+),$/{s//\1/; h;}; /^ {6}"ended": false/{g; p;}' | tail -n 20); do
        timeout 1 "$@" "$job" --json 2>/dev/null
    done | sed -En '/^ {10}"host": "(.+)",$/{s//\1/; s/\\(.)/\1/g; p;}' | sort -u
}

_coordctl() {
    local program=${COMP_WORDS[0]/#\~\//$HOME/} words word help option='' daemon=() i
    COMPREPLY=()
    # COMP_WORDS is also cut at "=" and ":", which options and addresses contain.
    # shellcheck disable=SC2162 # a backslash quotes, as it does for the shell
    read -a words <<<"${COMP_LINE:0:COMP_POINT}."
    word=${words[-1]%.}
    if [[ ${#words[@]} == 2 || ${words[1]} == help ]]; then
        _coordctl_offer "$word" < <("$program" --help | sed -En 's/^  ([a-z-]+) .*/\1/p'; printf '%s\n' --help --version)
        return
    fi
    help=$("$program" help "${words[1]}" 2>/dev/null) || return 0
    for ((i = 2; i < ${#words[@]} - 1; i++)); do
        if [[ $option ]]; then
            [[ $option == --address || $option == --key-file ]] && daemon+=("$option" "${words[i]}")
            option=''
        elif [[ ${words[i]} == --address=* || ${words[i]} == --key-file=* ]]; then
            daemon+=("${words[i]}")
        elif [[ ${words[i]} == -* && $help =~ \ "${words[i]}"(,\ --[a-z-]+)?\ [A-Z] && ${words[i]} != -- ]]; then
            option=${words[i]}
        elif [[ ${words[1]} == run && (${words[i]} == -- || ${words[i]} != -*) ]]; then
            [[ ${words[i]} == -- && $i == $((${#words[@]} - 2)) && $word != */* ]] &&
                _coordctl_offer "$word" < <(compgen -c -- "$word")
            return 0 # the workers' command; bash itself completes files
        fi
    done
    [[ $word == --*=* ]] && option=${word%%=*} word=${word#*=}
    if [[ $option == --format ]]; then
        _coordctl_offer "$word" < <(printf '%s\n' lines csv paragraphs fixed: whole parquet)
        [[ ${COMPREPLY[*]} == fixed: ]] && compopt -o nospace
    elif [[ $option == --on-failure ]]; then
        _coordctl_offer "$word" < <(printf '%s\n' fail replace shrink)
    elif [[ $option == --shuffle || $option == --shuffle-window ]]; then
        compopt +o default # a number, so no files are offered
    elif [[ ! $option && $word == -* ]]; then
        _coordctl_offer "$word" < <(sed -En '/^Options:/,$s/^  (-., )?(--[a-z-]+).*/\2/p' <<<"$help")
    elif [[ ! $option && ${words[1]} == drain && " ${words[*]} " == *" --undo "* ]]; then
        _coordctl_offer "$word" < <(_coordctl_drained "$program" status "${daemon[@]}")
    elif [[ ! $option && ${words[1]} == drain ]]; then
        _coordctl_offer "$word" < <(_coordctl_hosts "$program" status "${daemon[@]}")
    elif [[ ! $option && ${help%%$'\n'*} =~ ${words[1]}\ \[?JOB ]]; then
        _coordctl_offer "$word" < <(_coordctl_jobs "$program" status "${daemon[@]}")
    fi
}

complete -o default -F _coordctl coordctl
