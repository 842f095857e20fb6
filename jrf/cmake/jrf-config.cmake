# Gives the target jrf::jrf. It defines JRF_PYTHON, the interpreter to pass to jrf_open.
# Set jrf_PYTHON if that is not the one of the environment that holds this file.

find_program(jrf_PYTHON NAMES python3 python HINTS "${CMAKE_CURRENT_LIST_DIR}/../../../../../bin")
execute_process(
  COMMAND "${jrf_PYTHON}" -P -m jrf config --json
  OUTPUT_VARIABLE _jrf_json ERROR_VARIABLE _jrf_error RESULT_VARIABLE _jrf_status
)
if(NOT _jrf_status EQUAL 0)
  set(jrf_FOUND FALSE)
  set(jrf_NOT_FOUND_MESSAGE "Set jrf_PYTHON to a Python that has jrf. ${jrf_PYTHON}: ${_jrf_error}")
elseif(NOT TARGET jrf::jrf)
  string(JSON _jrf_include GET "${_jrf_json}" include)
  string(JSON _jrf_count LENGTH "${_jrf_json}" libs)
  add_library(jrf::jrf INTERFACE IMPORTED)
  target_include_directories(jrf::jrf INTERFACE "${_jrf_include}")
  target_compile_definitions(jrf::jrf INTERFACE "JRF_PYTHON=\"${jrf_PYTHON}\"")
  math(EXPR _jrf_last "${_jrf_count} - 1")
  foreach(_jrf_index RANGE ${_jrf_last})
    string(JSON _jrf_flag GET "${_jrf_json}" libs ${_jrf_index})
    if(_jrf_flag MATCHES "^-Wl,")
      target_link_options(jrf::jrf INTERFACE "${_jrf_flag}")
    else()
      target_link_libraries(jrf::jrf INTERFACE "${_jrf_flag}")
    endif()
  endforeach()
endif()
