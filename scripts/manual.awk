# The Markdown that docs/ uses, as man(7). A table's row becomes a tagged paragraph, since long
# cells do not fit a terminal. scripts/manual.sh sets name, section, summary and version.

function replace(text, old, new,    at, done) {
    for (done = ""; (at = index(text, old)); text = substr(text, at + length(old)))
        done = done substr(text, 1, at - 1) new
    return done text
}

function escape(text) {
    return replace(replace(replace(text, "\\", "\\e"), "-", "\\-"), "'", "\\(aq")
}

# What a link's target is called among the manual pages, if it is one.
function page_of(target) {
    sub(/#.*/, "", target)
    if (target !~ /^[a-z-]+\.md$/)
        return ""
    sub(/\.md$/, "", target)
    if (target == "commands")
        return "**tandem**(1)"
    return target == "configuration" ? "**tandem.json**(5)" : "**tandem-" target "**(7)"
}

function unlink(text,    done, part, page) {
    for (done = ""; match(text, /!?\[[^][]*\]\([^)]*\)/); text = substr(text, RSTART + RLENGTH)) {
        split(substr(text, RSTART, RLENGTH - 1), part, /\]\(/)
        sub(/^!?\[/, "", part[1])
        page = page_of(part[2])
        done = done substr(text, 1, RSTART - 1) part[1] (part[1] && page ? " (" page ")" : page)
    }
    return done text
}

function inline(text,    done) {
    text = escape(replace(unlink(text), "\\|", "|"))
    for (done = ""; match(text, /`|\*\*/); text = substr(text, RSTART + RLENGTH)) {
        done = done substr(text, 1, RSTART - 1) (bold ? "\\fR" : "\\fB")
        bold = !bold
    }
    return "\\&" done text
}

function cells_of(line, cell,    count, i) {
    gsub(/^\| *| *\| *$/, "", line)
    count = split(replace(line, "\\|", "\001"), cell, / *\| */)
    for (i = 1; i <= count; i++)
        cell[i] = replace(cell[i], "\001", "|")
    return count
}

function print_row(line,    cell, count, i) {
    count = cells_of(line, cell)
    print ".TP 4\n" inline(cell[1])
    for (i = 2; i <= count; i++)
        if (cell[i] != "")
            print inline((count > 2 && heading[i] != "" ? heading[i] ": " : "") cell[i]) "\n.br"
}

# A row waits for the next line, which tells whether it is the table's heading.
function flush_row() {
    if (row != "")
        print_row(row)
    row = ""
}

BEGIN {
    print ".\\\" -*- coding: utf-8 -*-"
    print ".TH " toupper(name) " " section " \"\" \"Tandem " version "\"\n.nh\n.ad l"
    print ".SH NAME\n" name " \\- " summary "\n.SH DESCRIPTION"
}
/^\|[-:| ]*-[-:| ]*$/ && !code { cells_of(row, heading); row = ""; next }
{ flush_row() }
/^ *```/ { code = !code; print code ? ".PP\n.RS 4\n.EX" : ".EE\n.RE"; next }
code { print "\\&" escape($0); next }
/^\|/ { row = $0; next }
/^<!--.*-->$/ { next }
/^$/ { gap = 1; next }
/^#+ / {
    level = $1
    sub(/^#+ /, "")
    gsub(/`/, "")
    print level == "##" ? ".SH " escape(toupper($0)) : ".SS " escape($0)
    gap = 0
    next
}
/^(-|[0-9]+\.) / { print ".IP " ($1 == "-" ? "\\(bu 2" : $1 " 4"); sub(/^[^ ]+ /, ""); gap = 0 }
{ sub(/^ +/, ""); print (gap ? ".PP\n" : "") inline($0); gap = 0 }
END { flush_row() }
