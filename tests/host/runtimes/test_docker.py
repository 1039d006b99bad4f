"""What the lab's engines cannot show."""

from bpfkit.host.runtimes import _container


def test_variables_values_stay_off_dockers_command_line():
    env = {"GOOGLE_API_KEY": "s", "LDAP_PASSWORD": "s", "PATH": "/bin"}
    assert _container.env_options(env, "f") == ["--env-file=f", "--env=GOOGLE_API_KEY", "--env=LDAP_PASSWORD"]
    assert _container.env_file_text(env) == "PATH=/bin\n"
    assert _container.hidden_variables(env) == {"GOOGLE_API_KEY": "s", "LDAP_PASSWORD": "s"}
