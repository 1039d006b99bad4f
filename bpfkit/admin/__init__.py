"""Looking after hosts: init, doctor, exec, shell, images and `net check`."""
