# Whole jobs, under the conditions that each folder is named for.
foreach(folder faults ib install network planning pytorch settings trace)
  add_subdirectory(${folder})
endforeach()
