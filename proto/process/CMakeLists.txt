# The reader of /proc/PID/stat, for the daemon and for the supervisors of jobs.
add_library(process STATIC stat.c)
