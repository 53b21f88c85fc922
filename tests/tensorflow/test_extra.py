"""TensorFlow is optional."""


def test_nothing_imports_tensorflow_until_it_is_used_and_its_absence_gives_the_command(run_script, tmp_path):
    (tmp_path / "saved_model.pb").touch()
    script = f"""
        import sys
        import torch, torch_npu._cli, torch_npu.tensorflow

        assert not {{"tensorflow", "keras"}} & set(sys.modules)
        sys.modules["tensorflow"] = None
        for use in (lambda: torch_npu.tensorflow.compile(abs), torch_npu.tensorflow.report):
            try:
                use()
            except RuntimeError as error:
                print(error)
        sys.argv = ["npu", "compile", {str(tmp_path)!r}]
        print(torch_npu._cli.main())
    """
    assert run_script(script).stdout.count('pip install ".[tensorflow]"') == 3
