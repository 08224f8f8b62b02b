"""What `check` and `unload` make of DATABASE and DURABLE."""

from poolmgr.config.load import load
from poolmgr.config.unload import unload_file


def write(folder, resources=""):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "shop.py").touch()
    (folder / "app.ubb").write_text(f"*RESOURCES\n{resources}\n*SERVERS\nshop\n*SERVICES\nMAIL DURABLE=Y\n")
    return str(folder / "app.ubb")


def said(file):
    return "\n".join(found.render() for found in load(file).diagnostics)


def test_the_url_is_written_as_in_a_batch_file_and_its_password_is_never_shown(tmp_path):
    file = write(tmp_path, 'ENVIRONMENT "PLACE=db"\nDATABASE "postgres://app:hunter2@$PLACE/shop"')
    settings = load(file).settings
    assert "write a DOMAINID" in said(file)
    assert settings.messages.database == "postgresql://app:hunter2@db/shop"
    assert "hunter2" not in unload_file(file) + settings.masked_text + repr(settings)
    for url, cause in (
        ("mysql://app:hunter2@db/x", "not an SQLite"),
        ("postgresql://a:hunter2@$NONE/x", "$NONE"),
    ):
        text = said(write(tmp_path, f'DATABASE "{url}"'))
        assert cause in text and "hunter2" not in text


def test_check_warns_if_a_deploy_would_leave_the_messages_behind(tmp_path):
    release = write(tmp_path / "releases/1")
    assert said(release) == ""
    (tmp_path / "current").symlink_to("releases/1")
    for file in (release, str(tmp_path / "current/app.ubb")):
        assert "left behind" in said(file)
    assert said(write(tmp_path / "current", f'STATEDIR "{tmp_path}/state"')) == ""
