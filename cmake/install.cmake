# The package that find_package(vicino) reads. It is the component "cpp".
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(part COMPONENT cpp ${exclusion})
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/vicino)
write_basic_package_version_file(vicino-config-version.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS vicino EXPORT vicino-targets ARCHIVE ${part}
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/vicino TYPE INCLUDE ${part})
install(DIRECTORY ${tile_headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/vicino/kernels ${part})
install(FILES kernels/types.hpp DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/vicino/kernels ${part})
install(EXPORT vicino-targets NAMESPACE vicino:: DESTINATION ${package_folder} ${part})
install(FILES cmake/vicino-config.cmake ${PROJECT_BINARY_DIR}/vicino-config-version.cmake
        DESTINATION ${package_folder} ${part})
install(FILES package.xml DESTINATION ${CMAKE_INSTALL_DATADIR}/vicino ${part})
