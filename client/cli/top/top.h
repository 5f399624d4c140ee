/* `gpubroker top`: the status, live. */
#pragma once

int top_main(int argc, char **argv);
