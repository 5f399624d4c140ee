/* `gpubroker run`: waiting for a lease, and running a command within it. */
#pragma once

int run_main(int argc, char **argv);
