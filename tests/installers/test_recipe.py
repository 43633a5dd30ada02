import hashlib
import tarfile

import pytest

from tests.support.engine_recipe import recipe

LONGEST_PATH = 259
# With the longest name that a Windows account can have.
HOME = rf"C:\Users\{'x' * 20}"


def test_nothing_that_is_unpacked_has_too_long_a_path_for_windows():
    with tarfile.open(recipe.download_source()) as archive:
        names = archive.getnames()
    kept_objects = rf"{HOME}\AppData\Local\packtrain\Cache\objects-{recipe.RELEASE}-{recipe.digest(0)}"
    too_long = [each for each in names if len(f"{kept_objects}/{each}") > LONGEST_PATH]
    assert too_long
    assert not [each for each in too_long if recipe.is_engine_source(each) or recipe.is_bindings_source(each)]


def test_the_source_comes_from_pips_index_and_only_with_the_right_checksum(tmp_path, monkeypatch):
    project = tmp_path / "index/llama-cpp-python"
    project.mkdir(parents=True)
    (project / "index.html").write_text(f'<a href="{recipe.SOURCE}.tar.gz">source</a>')
    (project / f"{recipe.SOURCE}.tar.gz").write_bytes(b"the source")
    settings = tmp_path / "pip.conf"
    settings.write_text(f"[global]\nindex-url = {(tmp_path / 'overruled').as_uri()}\n")
    for name, value in {"CONFIG_FILE": settings, "INDEX_URL": project.parent.as_uri()}.items():
        monkeypatch.setenv(f"PIP_{name}", str(value))
    for name in ("EXTRA_INDEX_URL", "FIND_LINKS"):
        monkeypatch.setenv(f"PIP_{name}", tmp_path.as_uri())
    monkeypatch.delenv("UV_DEFAULT_INDEX", raising=False)
    monkeypatch.setattr(recipe, "CACHE", tmp_path / "cache")
    with pytest.raises(SystemExit, match="right checksum"):
        recipe.download_source()
    monkeypatch.setattr(recipe, "SOURCE_SHA256", hashlib.sha256(b"the source").hexdigest())
    assert recipe.download_source().read_bytes() == b"the source"


@pytest.mark.parametrize(("prompt", "uses_ninja"), [("x64", True), ("x86", False), (None, False)])
def test_windows_builds_with_ninja_only_in_a_64_bit_developer_prompt(prompt, uses_ninja):
    options = recipe.generator_options("win32", {"VSCMD_ARG_TGT_ARCH": prompt} if prompt else {})
    assert ("Ninja" in options) == uses_ninja
