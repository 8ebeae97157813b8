# Use add_subdirectory on this folder, and link with tenfold::${name}.
cmake_minimum_required(VERSION 3.13)
project(${name} C)

# zig builds for the processor at hand unless told otherwise. No other compiler takes this option.
include(CheckCCompilerFlag)
check_c_compiler_flag("-Werror -mcpu=baseline" TENFOLD_TAKES_BASELINE)
if(TENFOLD_TAKES_BASELINE)
    string(PREPEND CMAKE_C_FLAGS "-mcpu=baseline ")
endif()

add_library(tenfold_${name} ${sources})
add_library(tenfold::${name} ALIAS tenfold_${name})
set_target_properties(tenfold_${name} PROPERTIES
    OUTPUT_NAME ${name} C_STANDARD 11 C_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON)
target_include_directories(tenfold_${name} PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
set_source_files_properties(weights.c PROPERTIES
    COMPILE_DEFINITIONS "TENFOLD_WEIGHTS_PATH=\"${CMAKE_CURRENT_SOURCE_DIR}/model.weights\""
    OBJECT_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/model.weights")
if(NOT MSVC)
    target_compile_options(tenfold_${name} PRIVATE -O2 -ffp-contract=off -fno-math-errno${flags})
    set_source_files_properties(weights.c PROPERTIES COMPILE_OPTIONS -fno-lto)
    target_link_libraries(tenfold_${name} PUBLIC${items} m)
endif()

find_package(Threads)
if(CMAKE_USE_PTHREADS_INIT OR CMAKE_USE_WIN32_THREADS_INIT)
    target_link_libraries(tenfold_${name} PUBLIC Threads::Threads)
else()
    target_compile_definitions(tenfold_${name} PRIVATE TENFOLD_NO_THREADS)
endif()

add_executable(tenfold_${name}_run model_run.c)
set_target_properties(tenfold_${name}_run PROPERTIES OUTPUT_NAME model_run C_STANDARD 11)
target_link_libraries(tenfold_${name}_run PRIVATE tenfold_${name})${cmakerules}
