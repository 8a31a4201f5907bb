# bash completion for tandem and tandemd. Commands, options and choices come from their --help.
_tandem() {
    local program=("${1/#\~/$HOME}") word=$2 previous=$3 words value
    COMPREPLY=()
    if [[ ${1##*/} == tandem ]] && ((COMP_CWORD > 1)); then
        program+=("${COMP_WORDS[1]}")
    fi
    if [[ $previous == = ]]; then
        previous=${COMP_WORDS[COMP_CWORD - 2]}
    fi
    local help
    help=$("${program[@]}" --help 2>/dev/null)
    value=$(awk -v option="$previous" '/^  --[^ ]+ [^ ]/ && $1 == option { print $2 }' <<<"$help")

    if [[ ${1##*/} == tandem ]] && ((COMP_CWORD == 1)); then
        words="$(awk '/^  [a-z]/ { print $1 }' <<<"$help") --help --version"
    elif [[ $value == *[\|,]* ]]; then
        words=${value//[|,]/ }
    elif [[ -z $value && $word == -* ]]; then
        words=$(awk '/^  --/ { print $1 }' <<<"$help")
    fi
    mapfile -t COMPREPLY < <(compgen -W "${words:-}" -- "${word#=}")
}
complete -o default -F _tandem tandem tandemd
