# Turns central's example settings into the packaged ones, which have backups on. The unit creates the folder.
/^\[backup\]$/,/^$/ {
	s|^# dir = .*|dir = "/var/lib/meterd-central-backups"|
	s|^# ||
}
