/* The commands that are too small for a folder of their own. Each returns the exit code. */
#pragma once

int reserve_main(int argc, char **argv);
int resize_main(int argc, char **argv);
int release_main(int argc, char **argv);
int status_main(int argc, char **argv);
int why_main(int argc, char **argv);
int history_main(int argc, char **argv);
int usage_main(int argc, char **argv);
int backup_main(int argc, char **argv);
int drain_main(int argc, char **argv);
int resume_main(int argc, char **argv);
int gres_main(int argc, char **argv);
