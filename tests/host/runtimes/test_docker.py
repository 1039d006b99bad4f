"""What the lab's engines cannot show."""

from bpfkit.host.runtimes import _container


def test_variables_values_stay_off_dockers_command_line():
    env = {"GOOGLE_API_KEY": "s", "LDAP_PASSWORD": "s", "PATH": "/bin"}
    assert _container.env_options(env) == ["--env=GOOGLE_API_KEY", "--env=LDAP_PASSWORD", "--env=PATH=/bin"]
    assert _container.hidden_variables(env) == {"GOOGLE_API_KEY": "s", "LDAP_PASSWORD": "s"}
