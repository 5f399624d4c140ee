# What a job's two supervisors share: `gpubroker run` and Slurm's plugin.
add_library(job STATIC cards.c complain.c process.c)
target_link_libraries(job PUBLIC channel PRIVATE dep::cuda ${CMAKE_DL_LIBS})
