"""Git's formats, so that git itself never runs on the host with a project's configuration."""
