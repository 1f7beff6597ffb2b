import environments


def test_an_environment_is_built_again_only_when_its_recipe_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(environments, "HOME", tmp_path)
    built = []
    for recipe in ["a"], ["a"], ["a", "b"], ["a", "b"]:
        environments.build_once("it", recipe, lambda folder: built.append(folder.mkdir()))
    assert len(built) == 2
