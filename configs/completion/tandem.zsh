#compdef tandem tandemd
# zsh completion. Commands, options and choices come from the programs' --help.

local -a program=(${~words[1]}) specs match mbegin mend
local line action

if [[ $service == tandem ]]; then
    if ((CURRENT == 2)); then
        for line in ${(f)"$($program --help 2>/dev/null)"}; do
            [[ $line == (#b)'  '([a-z-]##)' '##([^ ]*) ]] && specs+=("$match[1]:$match[2]")
        done
        _describe command specs
        return
    fi
    program+=($words[2])
    shift words
    ((CURRENT--))
fi

for line in ${(f)"$($program --help 2>/dev/null)"}; do
    [[ $line == (#b)'  '(--[^ ]##)(' '[^ ]##|)' '##([^ ]*) ]] || continue
    local option=$match[1] value=${match[2]# } help=${match[3]//(#m)[][]/\\$MATCH}
    case $value in
    '') specs+=("${option}[$help]") && continue ;;
    *'|'*) action="(${value//|/ })" ;;
    *,*) action="_values -s , list ${value//,/ }" ;;
    *) action=_files ;;
    esac
    specs+=("${option}=[$help]:${value//:/\\:}:$action")
done
_arguments -S $specs '*:file:_files'
