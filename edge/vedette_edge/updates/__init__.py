"""The update client: TUF verification and downloads. `models` installs the result."""
