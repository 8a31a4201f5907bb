#!/usr/bin/env bash
# Makes the manual pages from docs/ and the programs' --help: scripts/manual.sh BUILD MANDIR
set -euo pipefail

bin=$1/bin out=$2
here=$(dirname "$0")
docs=$here/../docs
version=$("$bin/tandem" --version | cut -d ' ' -f 2)

# page NAME SECTION SUMMARY, from Markdown on standard input
page() {
    mkdir -p "$out/man$2"
    awk -v name="$1" -v section="$2" -v summary="$3" -v version="$version" \
        -f "$here/manual.awk" >"$out/man$2/$1.$2"
}

# A help text as Markdown: its usage lines as code, and its options as a table.
# shellcheck disable=SC2016 # the backquotes are Markdown's
markdown_of() {
    "$@" --help | sed -E -e 's/[|]/\\|/g' -e 's/^[Uu]sage: (.*)/`\1`/' \
        -e 's/^  ([^ ]+( [^ ]+)?)  +(.*)/| `\1` | \3 |/' \
        -e 's/^  (-[^ ]+ [^ ]+) (.*)/| `\1` | \2 |/'
}

see_also() {
    local file
    printf '\n## See also\n\n'
    for file in "$docs"/*.md; do
        echo "[]($(basename "$file")),"
    done
    echo '**tandemd**(8)'
}

{
    sed 1d "$docs/commands.md"
    printf '\n## Options\n'
    for command in $("$bin/tandem" --help | sed -nE 's/^  ([a-z-]+) .*/\1/p'); do
        printf '\n### %s\n\n' "$command"
        markdown_of "$bin/tandem" "$command"
    done
    see_also
} | page tandem 1 "run, set up and call two-party secure inference"

{ markdown_of "$bin/tandemd" && see_also; } | page tandemd 8 "one party of a secure inference"
{ markdown_of "$bin/tandem-worker" && see_also; } |
    page tandem-worker 8 "lends a host's devices to a model owner"

for file in "$docs"/*.md; do
    topic=$(basename "$file" .md)
    title=$(sed -n '1s/^# //p' "$file" | tr -d '`')
    case $topic in
    commands) ;;
    configuration) { sed 1d "$file" && see_also; } | page tandem.json 5 "tandemd's configuration" ;;
    *) { sed 1d "$file" && see_also; } | page "tandem-$topic" 7 "$title" ;;
    esac
done
