"""What `make install` leaves, used from outside the checkout."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from inference import save_doubler
from programs import ROOT, run_program

pytestmark = pytest.mark.native


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is absent")


def make_install(build, *variables, code=0):
    """From the objects at hand, whatever flags they were built with."""
    environment = {"PATH": os.environ["PATH"]}
    arguments = ["-C", ROOT, "-o", "installable", "install", f"BUILD={build}", *variables]
    return run_program("make", *arguments, env=environment, code=code)


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    """Staged under DESTDIR and then moved into place, as a packager would."""
    folder = tmp_path_factory.mktemp("install")
    prefix, stage = folder / "prefix", folder / "a stage"
    make_install(build, f"PREFIX={prefix}", f"DESTDIR={stage}")
    assert not prefix.exists()
    Path(f"{stage}{prefix}").rename(prefix)
    assert not [path for path in stage.rglob("*") if not path.is_dir()]
    return prefix


def test_it_runs_the_installed_model(prefix, tmp_path):
    models = prefix / "share/tandem/models"
    inputs = [models / "fashion.json", models / "fashion-pictures/coat.png"]
    done = run_program(prefix / "bin/tandem", "run", *inputs, cwd=tmp_path, env={})
    assert "coat.png: coat (" in done.stdout


def test_a_relative_prefix_is_refused(build, tmp_path):
    done = make_install(build, "PREFIX=here", f"DESTDIR={tmp_path}/", code=2)
    assert "PREFIX must be an absolute path" in done.stderr


def test_the_c_example_builds_by_pkg_config(prefix, make_pair, tmp_path):
    environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = run_program("pkg-config", "--cflags", "--libs", "tandem", env=environment).stdout
    source = prefix / "share/tandem/examples/infer.c"
    run_program("cc", source, "-o", tmp_path / "infer", *shlex.split(flags))
    pair = make_pair(save_doubler(tmp_path)).start()
    libraries = {"LD_LIBRARY_PATH": str(prefix / "lib")}
    done = run_program(tmp_path / "infer", pair.api, "doubler", 11, -5, 21, env=libraries)
    assert re.search(r"\b22\b.*\b0\b.*\b42\b", done.stdout, re.S)


def test_the_units_are_sound_and_confined(prefix):
    need("systemd-analyze")
    units = prefix / "lib/systemd/system"
    daemon, gpu = units / "tandemd@.service", units / "tandem-gpu.service"
    assert f"ExecStart={prefix}/bin/tandemd " in daemon.read_text()
    done = run_program("systemd-analyze", "verify", "--man=no", daemon, gpu)
    assert "tandem" not in done.stdout + done.stderr
    done = run_program("systemd-analyze", "security", "--offline=true", daemon, code=None)
    if "unrecognized option" in done.stderr:
        pytest.skip("this systemd rates only installed units")
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", done.stdout)[1]) < 3


def rendered(page):
    done = run_program("groff", "-k", "-man", "-ww", "-Tutf8", "-P-cbou", "-rLL=2000n", page)
    assert not done.stderr, page
    return done.stdout


def commands_of(tandem):
    return re.findall(r"^  ([a-z]+) ", tandem("--help").stdout, re.M)


def test_the_manual_has_every_option_and_every_word_of_the_docs(prefix, tandem):
    need("groff")
    pages = {page.name: rendered(page) for page in (prefix / "share/man").glob("*/*")}
    for command in commands_of(tandem):
        for option in re.findall(r"--[\w-]+(?: \S+)?", tandem(command, "--help").stdout):
            assert option.rstrip("`") in pages["tandem.1"]
    assert "--config FILE" in pages["tandemd.8"]
    special = {"commands": "tandem.1", "configuration": "tandem.json.5"}
    for source in (ROOT / "docs").glob("*.md"):
        page = pages[special.get(source.stem, f"tandem-{source.stem}.7")]
        # All but titles, tables' headings, links' targets and the languages of code blocks.
        text = re.sub(r"\A.*|.*\n\|[-:| ]+\n|\]\([^)]*\)|```\w+|<!--.*-->", " ", source.read_text())
        missing = set(re.findall(r"[a-z]+", text.lower())) - set(re.findall("[a-z]+", page.lower()))
        assert not missing, source
        assert not re.search(r"\]\(\S+\.md|\|---", page), source


BASH = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
_tandem "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}" """


def test_bash_completes(prefix, tandem):
    def complete(program, *words):
        script = prefix / "share/bash-completion/completions" / program
        done = run_program("bash", "-c", BASH, script, prefix / "bin" / program, *words)
        return done.stdout.split()

    assert complete("tandem", "") == [*commands_of(tandem), "--help", "--version"]
    assert complete("tandem", "ke") == ["keygen"]
    assert complete("tandem", "status", "--w") == ["--wait"]
    assert complete("tandem", "run", "--device", "c") == ["cpu", "cuda"]
    assert complete("tandem", "run", "--rounding", "=", "f") == ["fast"]
    assert complete("tandem", "run", "--output", "") == []
    assert complete("tandemd", "--con") == ["--config"]


# Types a line and a tab at an interactive zsh, and prints the line that results.
ZSH = r"""zmodload zsh/zpty; zpty shell zsh -f
zpty -w shell "path=($1/bin \$path); fpath=($1/share/zsh/site-functions \$fpath)
autoload compinit; compinit -uD; bindkey -e; show() { print \"<<\$BUFFER>\"'>'; exit }
zle -N show; bindkey '^T' show; print 're''ady'"
zpty -r shell seen '*ready*'
zpty -wn shell "$2"$'\t\C-t'
zpty -r shell seen '*<<*>>*'; print -r -- $seen"""


@pytest.mark.parametrize(
    "typed, rest",
    [("tandem ke", "ygen"), ("tandem run --rounding f", "ast"), ("tandemd --che", "ck")],
)
def test_zsh_completes(prefix, typed, rest):
    need("zsh")
    assert f"<<{typed}{rest} >>" in run_program("zsh", "-fc", ZSH, "zsh", prefix, typed).stdout
