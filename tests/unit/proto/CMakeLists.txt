gpubroker_unit_test(inifile LINK files)
gpubroker_unit_test(text LINK values)
gpubroker_unit_test(textfile LINK files)
gpubroker_unit_test(units LINK values)
