/* `gpubroker doctor`: checking that leases work here. */
#pragma once

int doctor_main(int argc, char **argv);
