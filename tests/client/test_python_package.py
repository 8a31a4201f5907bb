"""The Python package as it is installed, and its copy of the API's messages."""

import os
import re
import shutil
import sys
from importlib.metadata import distribution, distributions

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from packaging.requirements import Requirement

from inference import FASHION, FASHION_PICTURES
from programs import ROOT, Trial, run_program
from tandem import __version__
from tandem._messages import CALLS, CLASSES

pytestmark = pytest.mark.native


@pytest.fixture(scope="module")
def trial(build, tmp_path_factory):
    with Trial(build, tmp_path_factory.mktemp("package") / "trial", FASHION) as running:
        yield running


def test_its_messages_agree_with_the_proto_files(tmp_path):
    out = tmp_path / "api.pb"
    run_program("protoc-c", "-I.", "--include_imports", f"-o{out}", "proto/tandem.proto", cwd=ROOT)
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(out.read_bytes()).file:
        pool.Add(file)
    seen = set()

    def compare(ours, theirs):
        seen.add(ours.name)
        for field in ours.fields:
            true = theirs.fields_by_name[field.name]
            for key in ("number", "type", "is_repeated"):
                assert getattr(field, key) == getattr(true, key), true.full_name
            if field.message_type and field.message_type.name not in seen:
                compare(field.message_type, true.message_type)

    for name, (service, request, response) in CALLS.items():
        method = pool.FindServiceByName(service).methods_by_name[name]
        compare(CLASSES[request].DESCRIPTOR, method.input_type)
        compare(CLASSES[response].DESCRIPTOR, method.output_type)
    assert seen == set(CLASSES)


def test_it_has_the_programs_version(tandem):
    assert __version__ in tandem("--version").stdout.split()


def link_requirements(package, site):
    """Gives it this environment's copies of what it says it needs, sooner than pip would."""
    for wanted in map(Requirement, package.requires or []):
        if wanted.marker and not wanted.marker.evaluate({"extra": ""}):
            continue
        found = distribution(wanted.name)
        assert found.version in wanted.specifier
        for top in {file.parts[0] for file in found.files} - {"..", *os.listdir(site)}:
            (site / top).symlink_to(found.locate_file(top))
        link_requirements(found, site)


def test_a_wheel_from_a_git_url_installs_and_works_without_the_extras(trial, tmp_path):
    repository, site = tmp_path / "repository", tmp_path / "site"
    shutil.copytree(ROOT / "client/python", repository / "client/python")
    plain = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]):
        run_program(*git, *command, env=plain)
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    url = f"git+{repository.as_uri()}#subdirectory=client/python"
    run_program(*pip, "wheel", "--no-deps", "-w", tmp_path, url, env=plain)

    wheel = tmp_path / f"tandem_client-{__version__}-py3-none-any.whl"
    run_program(*pip, "install", "--no-deps", "--no-compile", "--target", site, wheel)
    assert (site / "tandem/py.typed").exists()
    link_requirements(next(distributions(path=[str(site)])), site)

    script = f"""
import tandem
client = tandem.Client("{trial.api}")
print(client.infer("fashion", [[0.5] * 28] * 28)["probabilities"].shape)
client.infer("fashion", "{FASHION_PICTURES[0]}")
"""
    done = run_program(sys.executable, "-S", "-c", script, code=1, cwd=site, env={})
    assert done.stdout == "(1, 10)\n" and "pictures need Pillow" in done.stderr


def test_the_examples_run_beside_tritonclient_and_past_any_proxy(trial):
    pages = [(ROOT / page).read_text() for page in ("README.md", "docs/python.md")]
    examples = [re.search(r"```python\n(import tandem.*?)```", page, re.S)[1] for page in pages]
    script = "import tritonclient.grpc\n" + "".join(examples).replace("127.0.0.1:8001", trial.api)
    # As a proxy, the model owner's port would refuse.
    proxy = f"http://{trial.model_owner.settings()['listen']}"
    settings = {"PYTHONPATH": str(ROOT / "client/python"), "http_proxy": proxy}
    done = run_program(sys.executable, "-c", script, cwd=ROOT, env=settings)
    first, *lines = done.stdout.splitlines()
    assert first == "['bag']" and not done.stderr
    assert [line.split()[:2] for line in lines] == [[p.name, p.stem] for p in FASHION_PICTURES]
