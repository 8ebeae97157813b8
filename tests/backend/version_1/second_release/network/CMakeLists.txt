# Use add_subdirectory on this folder, and link with tenfold::model.
cmake_minimum_required(VERSION 3.13)
project(model C)

# zig builds for the processor at hand unless told otherwise. No other compiler takes this option.
include(CheckCCompilerFlag)
check_c_compiler_flag("-Werror -mcpu=baseline" TENFOLD_TAKES_BASELINE)
if(TENFOLD_TAKES_BASELINE)
    string(PREPEND CMAKE_C_FLAGS "-mcpu=baseline ")
endif()

add_library(tenfold_model model.c kernels_0.c kernels_1.c runtime.c pool.c)
add_library(tenfold::model ALIAS tenfold_model)
set_target_properties(tenfold_model PROPERTIES
    OUTPUT_NAME model C_STANDARD 11 C_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON)
target_include_directories(tenfold_model PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
set_source_files_properties(weights.c PROPERTIES
    COMPILE_DEFINITIONS "TENFOLD_WEIGHTS_PATH=\"${CMAKE_CURRENT_SOURCE_DIR}/model.weights\""
    OBJECT_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/model.weights")
if(NOT MSVC)
    target_compile_options(tenfold_model PRIVATE -O2 -ffp-contract=off -fno-math-errno)
    set_source_files_properties(weights.c PROPERTIES COMPILE_OPTIONS -fno-lto)
    target_link_libraries(tenfold_model PUBLIC m)
endif()

find_package(Threads)
if(CMAKE_USE_PTHREADS_INIT OR CMAKE_USE_WIN32_THREADS_INIT)
    target_link_libraries(tenfold_model PUBLIC Threads::Threads)
else()
    target_compile_definitions(tenfold_model PRIVATE TENFOLD_NO_THREADS)
endif()

add_executable(tenfold_model_run model_run.c)
set_target_properties(tenfold_model_run PROPERTIES OUTPUT_NAME model_run C_STANDARD 11)
target_link_libraries(tenfold_model_run PRIVATE tenfold_model)
