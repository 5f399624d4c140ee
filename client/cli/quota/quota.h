/* `gpubroker quota`: showing and changing the quotas. */
#pragma once

int quota_main(int argc, char **argv);
