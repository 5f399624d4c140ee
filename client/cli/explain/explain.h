/* `gpubroker explain`: why a job ran out of memory, from its log. */
#pragma once

int explain_main(int argc, char **argv);
