# Readers of the files that users write. Never linked into a user's program.
add_library(files STATIC inifile.c textfile.c)
target_link_libraries(files PUBLIC values PRIVATE dep::inih)
# Debian's inih can be set up at run time. Other builds are limited to lines of 200 bytes.
file(STRINGS "${inih_INCLUDE_DIR}/ini.h" inih_settings REGEX "extern int ini_max_line")
if(inih_settings)
    target_compile_definitions(files PRIVATE INIH_HAS_SETTINGS)
endif()
