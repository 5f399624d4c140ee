# What the Slurm plugin needs too, since it stands where `run` would.
add_library(job_host STATIC ../report.c cards.c process.c)
target_link_libraries(job_host PUBLIC channel PRIVATE dep::cuda ${CMAKE_DL_LIBS})

target_sources(gpubroker PRIVATE
    advice.c
    ambiguity.c
    container.c
    detach.c
    environment.c
    escape.c
    evict.c
    job.c
    keys.c
    lazy.c
    obtain.c
    program.c
    progress.c
    release.c
    remedy.c
    request.c
    reserve.c
    resize.c
    run.c
    script.c
    shares.c
    signals.c
    supervise.c
    watcher.c
    witness.c)
target_compile_definitions(gpubroker PRIVATE GPUBROKER_BIN_TO_LIB="${GPUBROKER_BIN_TO_LIB}")
target_link_libraries(gpubroker PRIVATE job_host dep::md Threads::Threads)
