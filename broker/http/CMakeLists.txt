# Each file of the page becomes a string in the daemon: page.js is page_js.
set(strings "")
foreach(file icon.svg index.html page.css page.js)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${file})
    file(READ page/${file} hex HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" literal "${hex}")
    string(MAKE_C_IDENTIFIER ${file} name)
    string(APPEND strings "const char ${name}[] = \"${literal}\";\n")
endforeach()
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/generated/page.c" CONTENT "@strings@" @ONLY)

add_library(http STATIC address.c chart.c counters.c figures.c metrics.c monitor.c page_data.c
    server.c "${PROJECT_BINARY_DIR}/generated/page.c")
target_link_libraries(http PUBLIC wording PRIVATE wire dep::jansson dep::microhttpd)
