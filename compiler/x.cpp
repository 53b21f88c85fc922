int npu_placeholder;
