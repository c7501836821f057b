# Builds hello.c and hello.f90, which the test puts beside this file, in each language.
cmake_minimum_required(VERSION 3.20)
project(hello C CXX Fortran)
find_package(MPI 3.1 REQUIRED COMPONENTS C CXX Fortran)
if(NOT MPI_Fortran_HAVE_F77_HEADER OR NOT MPI_Fortran_HAVE_F90_MODULE)
  message(FATAL_ERROR "FindMPI found no mpif.h, or no module mpi")
endif()

configure_file(hello.c hello.cpp COPYONLY)
add_executable(hello_C hello.c)
add_executable(hello_CXX hello.cpp)
add_executable(hello_Fortran hello.f90)

enable_testing()
foreach(language C CXX Fortran)
  target_link_libraries(hello_${language} MPI::MPI_${language})
  add_test(NAME ${language}
    COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:hello_${language}>)
  set_tests_properties(${language} PROPERTIES PASS_REGULAR_EXPRESSION "rank 1 of 2 on Tenon")
endforeach()
