# find_package(clop) gives clop::clop, clop::static, clop::testing and clop::na62.

if(TARGET clop::clop)
  return()
endif()

# CMake may have come here through a link, such as /lib.
get_filename_component(_clop_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_clop_prefix "${_clop_prefix}/../../.." ABSOLUTE)

function(_clop_import name kind file links)
  add_library(clop::${name} ${kind} IMPORTED)
  set_target_properties(clop::${name} PROPERTIES
    IMPORTED_LOCATION "${_clop_prefix}/lib/${file}"
    INTERFACE_INCLUDE_DIRECTORIES "${_clop_prefix}/include"
    INTERFACE_LINK_LIBRARIES "${links}")
  # For clop.hpp.
  if(CMAKE_CXX_COMPILER_LOADED)
    set_target_properties(clop::${name} PROPERTIES INTERFACE_COMPILE_FEATURES cxx_std_17)
  endif()
endfunction()

_clop_import(clop SHARED libclop.so.1 "")
_clop_import(static STATIC libclop.a "util;rt;pthread;m;dl")
_clop_import(testing SHARED libclop-testing.so.1 clop::clop)
_clop_import(na62 SHARED libclop-na62.so.1 clop::clop)
unset(_clop_prefix)
